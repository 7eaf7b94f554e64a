# saved by hand
win_cpu,host=rds1,objectname=Processor,instance=_Total,pool=a\ b Busy=1 1772359200000
win_cpu,host=rds1,objectname=Processor,instance=_Total,pool=a\ b Busy=2 1772359201000
win_cpu,host=rds1,objectname=Processor,instance=_Total,pool=a\ b Busy=3 1772359202000
win_cpu,host=rds1,objectname=Processor,instance=_Total,pool=a\ b Busy=4 1772359203000
