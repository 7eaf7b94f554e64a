cpu,host=a busy=1 1200000000000
cpu,host=a busy=2 1260000000000
cpu,host=a busy=3 1320000000000
