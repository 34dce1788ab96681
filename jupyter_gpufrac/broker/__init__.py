"""The one daemon on a node. It alone decides, parks and resumes.

Requests and gates' reports only change records, through the `store`. Each change wakes the loop in
`reconcile`, which reads the GPUs, asks the policy for a plan, and hands its `actions` on.

app          starts and stops everything; `config` reads its `settings`
api          the HTTP routes
maintenance  `gpufrac disable` and `gpufrac rescue`
claims       admits, resizes and ends claims, and follows their processes
node         joins the parts below together
parking      parks and resumes processes
jobs         starts and stops jobs
gate         talks to the gate in each process
history      events, GPU-hours and metrics
devices      what is on each GPU
store        the records, and the ledger that keeps them
system       what the operating system tells us
"""
