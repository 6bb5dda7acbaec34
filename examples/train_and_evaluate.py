"""Collect demonstrations of a MetaWorld task, train a policy on them, and measure its success rate."""

from tcfm.workflows import collect_demonstrations, evaluate_policy, export_policy, train_policy

if __name__ == "__main__":  # worker processes import this file
    collect_demonstrations(task="pick-place", episodes=10, out="data/pick-place.zarr", resume=True)
    train_policy(data="data/pick-place.zarr", out="runs/pick-place", steps=3000, resume=True)
    export_policy(run="runs/pick-place")
    result = evaluate_policy(run="runs/pick-place", episodes=50, overwrite=True)
    print(f"Success rate: {result.success_rate:.0%}")
