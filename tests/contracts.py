"""A contract for import-linter that reads each part's own `needs`."""

from importlinter import Contract, ContractCheck, output

from citasks.core.part import PACKAGE, parts


class DeclaredNeeds(Contract):
    def check(self, graph, verbose):
        faults = []
        for name, part in parts().items():
            imported = {
                module.split(".")[2]
                for own in graph.find_descendants(f"{PACKAGE}.{name}")
                for module in graph.find_modules_directly_imported_by(own)
                if module.startswith(f"{PACKAGE}.")
            } - {name}
            faults += [
                f"{name} imports {other}, and does not declare it" for other in imported - set(part.needs)
            ]
            faults += [
                f"{name} declares {other}, and does not import it" for other in set(part.needs) - imported
            ]
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(fault)
