# The paper's Figure 3: passes that grow by stage, against the same number in each.
budgets: [0.333, 0.667, 1]
test_each_budget: true
common:
  curriculum: {difficulty: sphere, buckets: 3, growth: 0.5, temperature: true}
arms:
  uniform: {curriculum.pacing: uniform}
  growing: {curriculum.pacing: growing}
