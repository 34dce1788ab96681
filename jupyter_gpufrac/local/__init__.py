"""Everything on one machine, for one person: `gpufrac up`, `gpufrac demo` and `gpufrac doctor`."""
