"""What is different on GPUs in MIG mode: each claim has an instance, and nothing can be parked.

`fitting` says which slots hold a share. `board` says who is on which slot, and how room is made.
`admission` chooses a notebook's slot. `plan` places jobs, and makes and destroys instances.
"""
