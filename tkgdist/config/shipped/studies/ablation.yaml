# The paper's Table 5: its method with one component removed per arm.
common:
  curriculum: {difficulty: sphere, buckets: 3, growth: 0.5, temperature: true}
arms:
  plain: {curriculum.buckets: 1}
  paper: {}
  no-sphere: {curriculum.difficulty: reach} # -BM
  no-difficulty: {curriculum.difficulty: random} # -DE
  no-temperature: {curriculum.temperature: false} # -CT
