# Plain training's main hyperparameters, for Optuna. Tune these before the curriculum.
curriculum.buckets: [1]
train.learning_rate: {loguniform: [0.03, 0.5]}
model.dropout: {uniform: [0, 0.5]}
model.penalty: {loguniform: [0.0001, 0.01]}
