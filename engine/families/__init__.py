"""The kinds of result that can be predicted. `family.py` says what each must provide."""
