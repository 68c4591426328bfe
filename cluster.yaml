# A Ray cluster on AWS: `ray up cluster.yaml`, from the root of a checkout. See docs/cluster.md.
# Replace YOUR-BUCKET with an S3 bucket. Choose a region and instance types within your quota.
cluster_name: tkgdist
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray accepts jobs without authentication. The security group allows traffic between its nodes,
  # and only SSH from outside; the dashboard and MLflow are reached through SSH tunnels.
  security_group:
    GroupName: tkgdist
    IpPermissions:
      - IpProtocol: tcp
        FromPort: 22
        ToPort: 22
        IpRanges: [{CidrIp: 0.0.0.0/0}]

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # Runs each job's driver and the MLflow server. Its default role may read and write S3.
  head:
    max_workers: 0
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: latest_dlami
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: latest_dlami
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

file_mounts:
  ~/source/tkgdist: tkgdist
  ~/source/pyproject.toml: pyproject.toml
  ~/source/requirements.lock: requirements.lock
  ~/source/README.md: README.md
  ~/source/LICENSE: LICENSE
cluster_synced_files: []
rsync_exclude: ["**/__pycache__"]

# These replace Ray's defaults, which install a nightly Ray and expose the dashboard.
setup_commands:
  - test -d ~/env || conda create --yes --prefix ~/env --override-channels --channel conda-forge python=3.11.4
  - ~/env/bin/pip install --constraint ~/source/requirements.lock ~/source 'boto3>=1.26,<1.29'
  - grep -q env/bin ~/.bashrc || echo 'export PATH=~/env/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ~/env/bin/ray stop
  - >-
    curl --silent --fail http://127.0.0.1:5000/health ||
    (PATH=~/env/bin:$PATH setsid nohup mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri sqlite:///$HOME/mlflow.db
    --artifacts-destination s3://YOUR-BUCKET/mlflow > ~/mlflow.log 2>&1 &)
  - >-
    ulimit -n 65536; MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    ~/env/bin/tkgdist cluster start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ~/env/bin/ray stop
  - ulimit -n 65536; ~/env/bin/tkgdist cluster start --address=$RAY_HEAD_IP:6379
