name: Manual and dashboard

on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  measure:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    permissions:
      contents: write # to the branch of results
    outputs:
      site: ${{ steps.upload.outputs.artifact_id }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install ".[bench,docs]"
      - name: Give RDT an environment of its own
        run: |
          python -m venv "$RUNNER_TEMP/rdt"
          "$RUNNER_TEMP/rdt/bin/pip" install rdt asv-runner numba tqdm
          echo "FASTMIX_RDT_PYTHON=$RUNNER_TEMP/rdt/bin/python" >> "$GITHUB_ENV"
      - name: Measure new commits, keep the results and build the site
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          bash asv_benchmarks/publish.sh
      - id: upload
        if: ${{ !cancelled() && hashFiles('site/dashboard/*/index.html') != '' }}
        uses: actions/upload-pages-artifact@v4
        with:
          path: site

  deploy:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.site != '' }} # even if a benchmark failed
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
