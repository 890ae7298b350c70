# The package itself is not listed: MLflow caches an environment by this file's hash, so an installed copy would
# go stale. The entry points run the checkout's own code. A test keeps this list in step with pyproject.toml.
name: cof-mlflow
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - beautifulsoup4>=4.11
      - cachetools>=5
      - click>=8.1
      - diskcache>=5.6
      - filelock>=3.13
      - gitpython>=3.1.41,<3.3
      - jinja2>=3.1
      - joblib>=1.3
      - matplotlib>=3.8
      - mlflow>=3.1.4,<4
      - noto-cjk-sans-otc>=0.0.1
      - numpy>=1.26.4
      - opencv-python-headless>=4.9
      - packaging>=23
      - pandas>=2.1.4
      - pillow>=10.2
      - platformdirs>=4
      - pyarrow>=15
      - pycocotools>=2.0.7
      - pydantic>=2.6
      - pyyaml>=6
      - requests>=2.31
      - rich>=13.7
      - scikit-learn>=1.4.2
      - scipy>=1.11.4
      - urllib3>=1.26.5
      - onnxruntime
      - onnxscript>=0.5
      - torch>=2.2.2
      - torchvision>=0.17.2
      - timm>=1.0.7
      - transformers>=4.44.2
      - diffusers>=0.43
      - tensorflow>=2.16.2
      - pyspark>=4
