"""One matrix or a few, where the cost of calling torch would exceed that of the arithmetic.

The work is in float64 on NumPy arrays, with a few compiled routines. It knows no errors and no
hard cases: whatever is not plainly fine raises ``Unsure``, and goes to the general code.
"""
