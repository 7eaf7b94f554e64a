-- An aggregate over `host_minutes`: the sum of `total` over the sum of `users`, in the minutes that have a `figure`.
-- For example `per_user(iops, users, iops_per_user)`. It takes rows as equally long, which `figures_between` does not.
CREATE OR REPLACE MACRO per_user(total, users, figure) AS
sum(total) FILTER (figure IS NOT NULL) / sum(users) FILTER (figure IS NOT NULL)
