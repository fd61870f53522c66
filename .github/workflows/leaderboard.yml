name: Leaderboard

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
  push:
    branches: [main]
    # Anything else may make rows due, or change the pages.
    paths-ignore: ["README.md", "CHANGELOG.md", "examples/**", "perf/**", "tests/**"]

permissions:
  contents: read

concurrency: leaderboard

# A run may have waited for an earlier one, so it takes main as it is now, with the earlier run's records.
jobs:
  shard:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v7
        with:
          ref: main
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      # The shard is interrupted before the job's own limit, which would leave no time for the upload.
      - run: timeout --signal=INT --kill-after=2m 320m make shard SHARD=${{ matrix.shard }} SHARDS=${{ strategy.job-total }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: .scratch/shards
          include-hidden-files: true
          overwrite: true

  # Rendering imports the plugins, so it has no write access either.
  merge:
    needs: shard
    if: ${{ !cancelled() && needs.shard.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      commit: ${{ steps.checkout.outputs.commit }}
      pages-artifact: github-pages-${{ github.run_attempt }}
    steps:
      - id: checkout
        uses: actions/checkout@v7
        with:
          ref: main
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: .scratch/shards
          merge-multiple: true
      - run: make merge manual
        env:
          CTBENCH_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      - uses: actions/upload-artifact@v7
        with:
          name: leaderboard
          path: |
            README.md
            leaderboard/README.md
            leaderboard/boards
            leaderboard/figures
            leaderboard/results
          overwrite: true
      # This action cannot overwrite an earlier attempt's artifact, and deployment fails if two have the same name.
      - uses: actions/upload-pages-artifact@v5
        with:
          name: github-pages-${{ github.run_attempt }}
          path: .scratch/site

  # Without its own `if`, a job is skipped when any job before it has failed, even a shard.
  commit:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ needs.merge.outputs.commit }}
      - uses: actions/download-artifact@v8
        with:
          name: leaderboard
          path: .scratch/published
      - run: .github/commit-leaderboard .scratch/published

  deploy:
    needs: merge
    if: ${{ !cancelled() && needs.merge.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
        with:
          # The merge job's attempt, which is an earlier one if only this job is re-run.
          artifact_name: ${{ needs.merge.outputs.pages-artifact }}
