"""The fleet questions on 25 times the hosts. Both sides get a sample every 5 minutes, which is quick to make."""

from fleet_queries import Fleet, measure_fleet, prepare_fleet


def large_fleet(options):
    return Fleet(25 * options.hosts, 7.125, 300, (10, 10))


def prepare(options):
    prepare_fleet(options, large_fleet(options))


def measure(options):
    return measure_fleet(options, large_fleet(options))
