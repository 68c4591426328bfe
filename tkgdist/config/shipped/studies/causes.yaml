# Separates the effects of order, pacing, temperature and the reinitialisation of rare entities.
arms:
  plain: {curriculum.buckets: 1}
  curriculum: {}
  random: {curriculum.difficulty: random}
  unordered: {curriculum.difficulty: unordered}
  no-restart: {curriculum.buckets: 1, train.restart_rare: 0}
