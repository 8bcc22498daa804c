"""The memory layout that the launcher and the kernels agree on.

A job is a table of int64: a header, then one record for each operand, inputs first.
"""

TILE = 8  # matrices and entries moved in one transposition, at most

# The header. Threads claim scratch memory, and RUN items at a time, by adding to its first fields.
# STATUS is the address of a bool for each item, which tells whether it failed, or 0.
NEXT, SCRATCH, SCRATCH_END, COUNT, RUN, DONE, STATUS, OPTION, HEADER = range(9)

# An operand's record. The matrix of item i takes BYTES, and starts at
# ADDRESS + i // INNER % OUTER * OUTER_STEP + i % INNER * INNER_STEP.
ADDRESS, OUTER, OUTER_STEP, INNER, INNER_STEP, BYTES, ROWS, COLUMNS, TRANSPOSED, RECORD = range(10)

CHECK_ONLY, INVERT_ONLY = 1, 2  # options of the Cholesky kernel
