"""The files that `gpufrac up` and `gpufrac demo` copy into a folder of notebooks."""
