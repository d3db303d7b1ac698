from podyard.scheduler.filters.filter import Filter, FilterChain, Flags


def test_a_filter_with_a_key_is_run_for_every_pod_whatever_its_flags():
    chain = FilterChain(
        Filter("by shape", Flags.CACHEABLE),
        Filter("by annotation", Flags.CACHEABLE, key=lambda _, pod, __: pod.annotations.get("a")),
        Filter("with no flags"),
    )
    assert [each.name for each in chain.not_cacheable] == ["by annotation", "with no flags"]
