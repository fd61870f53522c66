name: Set up Python
description: The Python of .python-version, and what each system needs before `make` installs the rest.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version-file: .python-version
    - name: Select torch's CPU build in place of the far larger CUDA one
      if: runner.os == 'Linux'
      shell: bash
      run: echo UV_TORCH_BACKEND=cpu >> "$GITHUB_ENV"
    - name: Install the OpenMP library that LightGBM needs
      if: runner.os == 'macOS'
      shell: bash
      run: brew install libomp
