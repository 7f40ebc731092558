HKL=None
