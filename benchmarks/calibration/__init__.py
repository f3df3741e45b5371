"""Size, power and coverage of the inference for operators, by simulation."""
