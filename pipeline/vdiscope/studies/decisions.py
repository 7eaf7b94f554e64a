"""A pool's capacity in plain words. The first two sentences say how many users are short or spare, and what to add."""

from collections.abc import Iterator

from vdiscope.display import counted, number_text
from vdiscope.studies.capacity_results import (
    RESOURCE_NAMES,
    BestShape,
    Growth,
    Limit,
    Plan,
    PoolCapacity,
    Room,
    Shape,
)
from vdiscope.studies.growth import DAYS_FOR_TREND


def decision(pool: PoolCapacity, grown: Growth) -> list[str]:
    if pool.room is None:
        return [f"The capacity of {pool.pool} is not known.", pool.lacks or ""]
    sentences = [_standing(pool, pool.room), _action(pool, grown), *_reasons(pool, pool.room)]
    if pool.best_shape:
        sentences.append(_best(pool.best_shape))
    return sentences


def from_baseline(name: str, plan: Plan) -> list[str]:
    return [
        f"{counted(plan.users, 'user')} need {counted(plan.hosts_needed, 'host')}, of which one is a spare.",
        f"Each takes {counted(plan.density.users, 'user')} by the baseline {name}.",
    ]


def _standing(pool: PoolCapacity, room: Room) -> str:
    spare = pool.users_spare or 0
    state = (
        f"is {counted(-spare, 'user')} short" if spare < 0 else f"has room for {counted(spare, 'more user')}"
    )
    lost = "one host" if pool.hosts else "one desktop"
    wanted = (
        f"{pool.plan.users:,} are wanted" if pool.asked and pool.plan else f"its peak is {pool.users_peak:,}"
    )
    return f"Pool {pool.pool} {state} if {lost} fails: {room.users:,} fit, and {wanted}."


def _action(pool: PoolCapacity, grown: Growth) -> str:
    plan = pool.plan
    if plan is None:
        return f"What to add is not known. {pool.lacks}"
    resize = (
        f"With every VM at {_size(plan.shape.vm_vcpus, plan.shape.vm_gb)}, " if plan.shape.is_other_vm else ""
    )
    if purchase := _purchase(pool, plan):
        action = f"add {purchase} {'before they arrive' if pool.asked else 'now'}"
    elif resize or pool.asked:
        action = "nothing needs adding"
    elif (pool.users_spare or 0) < 0:
        action = "spread its VMs more evenly over the hosts now"
    elif pool.runs_out_on and pool.next_step:
        day = pool.runs_out_on
        step = _purchase(pool, pool.next_step)
        action = f"add {step}" if step else "spread its VMs more evenly over the hosts"
        action += f" by {day.day} {day:%B %Y}, as it grows by {number_text(grown.users_a_week)} users a week"
    elif grown.users_a_week:
        action = f"nothing needs adding for two years, at {number_text(grown.users_a_week)} more users a week"
    elif len(grown.peaks) < DAYS_FOR_TREND:
        action = f"nothing needs adding now, and a trend needs {DAYS_FOR_TREND} busy days"
    else:
        action = "nothing needs adding, since its peaks show no growth"
    sentence = resize + action
    return f"{sentence[0].upper()}{sentence[1:]}."


def _purchase(pool: PoolCapacity, plan: Plan) -> str:
    if not pool.hosts:
        return counted(plan.hosts_to_add, "desktop") if plan.hosts_to_add else ""
    hosts = counted(plan.hosts_to_add, "host") + _host_size(plan.shape) if plan.hosts_to_add else ""
    if not plan.vms_to_add:
        return hosts
    vms = counted(plan.vms_to_add, _noun(pool))
    return f"{vms} and {hosts}" if hosts else f"{vms} on the present hosts"


def _reasons(pool: PoolCapacity, room: Room) -> Iterator[str]:
    if room.limit:
        yield f"The limit today is {limit_text(room.limit)}."
    if pool.hosts == 1:
        yield "It has one host, so none is left when that fails."
    if room.after_restart is not None:
        lost = f"The lost host's {_noun(pool)}s are taken to stay down"
        if room.after_restart > room.users:
            yield f"{lost}; once they have restarted on the others, {room.after_restart:,} users fit."
        else:
            yield f"{lost}, and restarting them on the others would not help."
    if (plan := pool.plan) and pool.hosts and plan.density.users:
        each, noun = plan.density, _noun(pool)
        takes = f"A {'new ' * plan.shape.is_other_host}host takes {counted(each.users, 'user')}"
        if each.vms and each.users_per_vm:
            takes += f" in {counted(each.vms, noun)}" + f" of up to {each.users_per_vm:,}" * (noun == "VM")
        if each.vms and each.limit and each.limit.layer == "hypervisor":
            takes += f", and then its {RESOURCE_NAMES[each.limit.resource]} is used up"
        yield f"{takes}."
        if pool.asked:
            vms = f"{counted(plan.vms_for_load, noun)} on " if plan.vms_for_load else ""
            yield (
                f"{counted(plan.users, 'user')} need {vms}{counted(plan.hosts_needed - 1, 'host')}, and a spare host"
                + (f" with {noun}s of its own." if vms else ".")
            )


def limit_text(limit: Limit) -> str:
    if limit.resource == "seats":
        return "the number of desktops"
    if limit.resource == "storage":
        return "storage latency"
    return f"the {RESOURCE_NAMES[limit.resource]} of each {'VM' if limit.layer == 'vm' else 'host'}"


def _best(best: BestShape) -> str:
    shape = f"{counted(best.vms, 'VM')} of {_size(best.vcpus, best.gb)}"
    if best.is_present:
        return f"No VM shape gets clearly more from a host than the present one, {shape}."
    vcpus = "" if best.vcpus else " with the present vCPUs"
    return f"The best VM shape for a host is {shape}{vcpus}, which would take {counted(best.users, 'user')}."


def _size(vcpus: float | None, gb: float | None) -> str:
    parts = (vcpus and counted(vcpus, "vCPU"), gb and f"{round(gb, 1):g} GB")
    return " and ".join(part for part in parts if part)


def _host_size(shape: Shape) -> str:
    parts = (
        shape.host_cores and counted(shape.host_cores, "core"),
        shape.host_mhz and f"{shape.host_mhz:,.0f} MHz",
        shape.host_gb and f"{shape.host_gb:,g} GB",
    )
    return f" ({', '.join(part for part in parts if part)})" if shape.is_other_host else ""


def _noun(pool: PoolCapacity) -> str:
    return "desktop" if pool.has_desktops else "VM"
