# The paper's Tables 1-4: 100, 200, 300 and 500 epochs, as fractions of train.epochs.
budgets: [0.2, 0.4, 0.6, 1]
test_each_budget: true
arms:
  plain: {curriculum.buckets: 1}
  curriculum: {}
  paper:
    curriculum: {difficulty: sphere, buckets: 3, growth: 0.5, temperature: true}
