from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other():
    """Function-level and type-only imports count. The root package only exports names lazily."""
    graph = grimp.build_graph("heedful", cache_dir=None)
    imports = {
        module: graph.find_modules_directly_imported_by(module)
        for module in graph.modules - {"heedful"}
    }
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, naming the cycle
    assert order.index("heedful.nn.attention") < order.index("heedful.nn.stack")
