# For `--sdm conda`. workflow.post-deploy.sh adds the packages of requirements.txt, because conda-forge's
# fairseq is for an older Python. `make lock` puts their checksum here, so that new pins make a new environment.
# pins: 9b4aee1379063f4d
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
