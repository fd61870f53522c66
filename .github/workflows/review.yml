name: Review plugins

# `pull_request` gives a fork's code no secrets and a read-only token.
on:
  pull_request:
    paths:
      - methods/**
      - datasets/**
      - leaderboard/README.md
      - leaderboard/boards/**
      - leaderboard/figures/**
      - leaderboard/results/**

permissions:
  contents: read

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: ./.github/actions/setup
      # HEAD merges the pull request into the current main. The event's `base.sha` can be an older commit of main.
      - run: make review BASE=HEAD^1
      - run: cat .scratch/review/report.md >> "$GITHUB_STEP_SUMMARY"
