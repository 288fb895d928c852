// Each <cuda/std/NAME> is <NAME> and this.
#pragma once
namespace std {}
namespace cuda { namespace std = ::std; }
