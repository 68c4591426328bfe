# Ranges and choices, which Optuna searches up to --trials.
train.learning_rate: {loguniform: [0.05, 0.5]}
curriculum.buckets: {uniform: [1, 6]}
curriculum.temperature: {choice: [true, false]}
