# A grid: every bucket count with every measure.
curriculum.buckets: [2, 3, 4]
curriculum.difficulty: [sphere, degree]
