# serve run deploy/ray.yaml
http_options:
  host: 127.0.0.1 # any other needs a key on every node, in FEWSTEP_API_KEY or api_key_file

applications:
  - name: fewstep
    import_path: fewstep.on_ray:app
    args: {} # fewstep's settings, such as {models: [/models], api_key_file: /keys.txt}
    deployments:
      - name: Fewstep
        graceful_shutdown_timeout_s: 30 # in place of shutdown_timeout
        ray_actor_options:
          num_cpus: 1 # on GPUs, add num_gpus: 1
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 32 # about two batches
