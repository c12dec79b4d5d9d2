from deep_gcns_tf.cli.main import main

main()
