cpu,host=a busy=0 1200000001000
cpu,host=a busy=1 1260000001000
cpu,host=a busy=2 1320000001000
cpu,host=a busy=3 1380000001000
cpu,host=a busy=4 1440000001000
