<Results>
<System><ComputerName>fs01</ComputerName><RunTime>2026/03/02 10:00:00 GMT</RunTime></System>
<Profile><TimeSpans><TimeSpan><Targets>
<Target><Path>#1</Path><BlockSize>4096</BlockSize><Random>4096</Random><RequestCount>8</RequestCount><WriteRatio>0</WriteRatio></Target>
<Target><Path>D:</Path><BlockSize>4096</BlockSize><Random>4096</Random><RequestCount>8</RequestCount><WriteRatio>0</WriteRatio></Target>
</Targets></TimeSpan></TimeSpans></Profile>
<TimeSpan><TestTimeSeconds>10.00</TestTimeSeconds><ThreadCount>2</ThreadCount>
<Latency><AverageTotalMilliseconds>0.317</AverageTotalMilliseconds></Latency>
<Thread><Target><Path>#1</Path><ReadBytes>16384000</ReadBytes><ReadCount>4000</ReadCount><WriteBytes>0</WriteBytes><WriteCount>0</WriteCount>
<AverageLatencyMilliseconds>20</AverageLatencyMilliseconds></Target></Thread>
<Thread><Target><Path>D:</Path><ReadBytes>2048000000</ReadBytes><ReadCount>500000</ReadCount><WriteBytes>0</WriteBytes><WriteCount>0</WriteCount>
<AverageLatencyMilliseconds>0.16</AverageLatencyMilliseconds></Target></Thread>
</TimeSpan>
</Results>
