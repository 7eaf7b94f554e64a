cpu,host=a busy=1 300000001000
cpu,host=a busy=2 1200000001000
cpu,host=a busy=3 3000000001000
cpu,host=a busy=4 6000000001000
