"""Search for the best learning rate, and end poor trials early.

pip install optuna
python optuna_search.py CONFIG TRIALS data.root=my_dataset
"""

import sys

import optuna

import detr


def search(config: str, trials: int, overrides: list[str]) -> optuna.Study:
    def objective(trial: optuna.Trial) -> float:
        def prune(event) -> None:  # noqa: ANN001
            if event.kind == "evaluation":
                trial.report(event.metrics["AP"], round(event.epoch))
                if trial.should_prune():
                    raise optuna.TrialPruned

        lr = trial.suggest_float("lr", 1e-4, 1e-2, log=True)
        return detr.train(config, [*overrides, f"train.lr={lr}"], callbacks=[prune]).metrics["AP"]

    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=trials)
    return study


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(search(sys.argv[1], int(sys.argv[2]), sys.argv[3:]).best_params)
