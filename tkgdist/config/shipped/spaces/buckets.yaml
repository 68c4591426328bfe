# The number of difficulty buckets. 1 is plain training.
curriculum.buckets: [1, 2, 3, 4, 5, 6]
