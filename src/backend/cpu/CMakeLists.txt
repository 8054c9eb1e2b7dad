# Links and flags of the CPU back end.
