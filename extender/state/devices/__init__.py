"""Dynamic Resource Allocation: the devices that nodes can reach, who holds them, and the allocator."""
