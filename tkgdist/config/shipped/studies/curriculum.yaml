# Time to target with and without the curriculum. `random` has its pacing over a random order.
arms:
  plain: {curriculum.buckets: 1}
  curriculum: {}
  random: {curriculum.difficulty: random}
