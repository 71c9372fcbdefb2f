#!/usr/bin/env bash
# Measure the commits that are new since the last run, push the results to their branch, and
# build site/: the manual, with the dashboard in site/dashboard/PROFILE. Run it in a fresh clone.
#
# Usage: publish.sh [PROFILE [options for `asv run`]]
set -euo pipefail
cd "$(dirname "$0")/.."
profile=${1:-quick}
branch=benchmark-results
results=asv_benchmarks/.asv/results

git fetch --quiet origin
if git show-ref --quiet "refs/remotes/origin/$branch"; then
    git worktree add --quiet -B "$branch" "$results" "origin/$branch"
else
    git worktree add --quiet --detach "$results"
    git -C "$results" switch --quiet --orphan "$branch"
fi

# A history starts at the newest commit.
if [ -d "$results/$profile" ]; then commits=NEW; else commits='HEAD^!'; fi

# A benchmark that fails must not cost the others their results, so it fails the script last.
status=0
python asv_benchmarks/dashboard.py "$commits" --profile "$profile" --steps 2 "${@:2}" ||
    status=$?

git -C "$results" add --all
if ! git -C "$results" diff --cached --quiet; then
    git -C "$results" commit --quiet --message "Measure up to $(git rev-parse --short HEAD), $profile"
    git -C "$results" push --quiet origin "$branch"
fi

python -m sphinx --quiet docs site
cp -r asv_benchmarks/.asv/html site/dashboard
exit "$status"
