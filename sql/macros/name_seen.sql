-- The `name` in `machine_names` of a row of `samples`, from its `host` and `tags`.
CREATE OR REPLACE MACRO name_seen(host, tags) AS
rtrim(lower(if(contains(host, '.'), host, concat_ws('.', host, nullif(tags ->> 'dns_domain', '')))), '.')
