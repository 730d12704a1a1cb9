// The simulated GPU's memory, as the kernels see it.
#pragma once

namespace simulation {

// Where the host can really read what `pointer` names. A pointer to the host's own memory comes back unchanged.
void* Readable(const void* pointer);

}  // namespace simulation
