cpu,host=a busy=0 1772359199000000000
cpu,host=a busy=1 1772359200
cpu,host=a busy=2 1772359201
cpu,host=a busy=3 1772359202000
