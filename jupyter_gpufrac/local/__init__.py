"""Everything on one machine, for one person: `gpufrac up` and `gpufrac demo`."""
