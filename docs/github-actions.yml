# A workflow for your own project. It runs an MPI program under several launchers' models.
name: PMI matrix
on: [push, pull_request]
permissions:
  contents: read
jobs:
  matrix:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y mpich libmpich-dev
      - name: Install pmisim from the repository that the variable PMISIM_GIT names
        run: cargo install --locked --git "$PMISIM_GIT" pmisim
        env:
          PMISIM_GIT: ${{ vars.PMISIM_GIT }}
      - run: mpicc app.c -o app
      - run: >-
          pmisim matrix -n 4 --nodes 2 --seeds 5 --junit pmisim.xml
          --models hydra-4.0.3,hydra-5.0.2,slurm-22.05.8,flux -- ./app
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: pmisim-matrix
          path: pmisim.xml
