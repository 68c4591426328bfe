# The curriculum's main hyperparameters, for Optuna.
curriculum.buckets: {uniform: [2, 5]}
curriculum.difficulty: {choice: [core, sphere, support, degree, reach]}
curriculum.growth: {loguniform: [0.25, 8]}
curriculum.temperature: {choice: [true, false]}
