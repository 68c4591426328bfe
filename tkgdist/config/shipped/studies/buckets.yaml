# The paper's Figure 2: 3, 4 and 5 buckets, at 100, 200 and 300 epochs as fractions of train.epochs.
budgets: [0.333, 0.667, 1]
test_each_budget: true
common:
  curriculum: {difficulty: sphere, growth: 0.5, temperature: true}
arms:
  plain: {curriculum.buckets: 1}
  3-buckets: {curriculum.buckets: 3}
  4-buckets: {curriculum.buckets: 4}
  5-buckets: {curriculum.buckets: 5}
