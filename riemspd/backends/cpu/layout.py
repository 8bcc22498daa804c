"""The memory layout that the launcher and the kernels agree on.

A job is a table of int64: a header, then one record for each operand, inputs first.
"""

LANE_BYTES = 128  # two AVX-512 registers or four AVX2 ones: enough to hide their latency
TILE = 8  # matrices and entries moved in one transposition

# The header. Threads claim scratch memory, and RUN items at a time, by adding to its first fields.
NEXT, SCRATCH, SCRATCH_END, COUNT, RUN, DONE, FAILED, OPTION, HEADER = range(9)

# An operand's record. Item i of the batch uses its matrix number i // REPEAT % LENGTH.
ADDRESS, LENGTH, REPEAT, ROWS, COLUMNS, TRANSPOSED, RECORD = range(7)
