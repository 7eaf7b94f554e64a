-- When is each pool busiest? The hour of the week, in UTC, with the most users on average.
SELECT pool, dayname(time) AS day, hour(time) AS hour, avg(users) AS users
FROM users_between('-infinity', 'infinity', hourly := true) AS pool_hours
GROUP BY pool, day, hour
QUALIFY row_number() OVER (PARTITION BY pool ORDER BY avg(pool_hours.users) DESC, day, hour) = 1
ORDER BY pool
