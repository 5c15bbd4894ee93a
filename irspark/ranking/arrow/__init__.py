"""The Arrow backend: one shuffle by query, followed by ranking, joining and windows in NumPy.

A cluster may lack NumPy, so other packages import these modules only inside functions. Workers
receive the code pickled by value, so no function that runs there may refer to an Engine or a
Dataset. Only backend.py and `threshold_curve.accumulate_buckets` run on the driver.
"""
