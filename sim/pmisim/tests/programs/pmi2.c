/* Makes each kind of PMI-2 call through a libpmi2, and checks what comes back. */
#include <assert.h>
#include <slurm/pmi2.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    char job[256], key[64], wanted[64], value[PMI2_MAX_VALLEN], right[PMI2_MAX_VALLEN];
    int spawned, size, rank, appnum, length, found, position, ranks;

    assert(PMI2_Init(&spawned, &size, &rank, &appnum) == PMI2_SUCCESS);
    assert(PMI2_Job_GetId(job, sizeof job) == PMI2_SUCCESS);
    assert(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found) == PMI2_SUCCESS);
    assert(found && !strcmp(value, "(vector,(0,2,2))"));

    /* The client doubles each semicolon, and must get single ones back. */
    snprintf(key, sizeof key, "key-%d", rank);
    snprintf(value, sizeof value, "a;b=c %d;", rank);
    assert(PMI2_KVS_Put(key, value) == PMI2_SUCCESS);
    if (rank == 0)
        assert(PMI2_Nameserv_publish("service", NULL, "port") == PMI2_SUCCESS);
    assert(PMI2_KVS_Fence() == PMI2_SUCCESS);
    snprintf(key, sizeof key, "key-%d", (rank + 1) % size);
    snprintf(wanted, sizeof wanted, "a;b=c %d;", (rank + 1) % size);
    assert(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length) == PMI2_SUCCESS);
    assert(!strcmp(value, wanted));
    assert(PMI2_Nameserv_lookup("service", NULL, value, sizeof value) == PMI2_SUCCESS);
    assert(!strcmp(value, "port"));

    snprintf(wanted, sizeof wanted, "node-%d", rank / 2);
    if (rank % 2 == 0)
        assert(PMI2_Info_PutNodeAttr("segment", wanted) == PMI2_SUCCESS);
    assert(PMI2_Info_GetNodeAttr("segment", value, sizeof value, &found, 1) == PMI2_SUCCESS);
    assert(found && !strcmp(value, wanted));

    snprintf(key, sizeof key, "%d", rank);
    snprintf(wanted, sizeof wanted, "%d", (rank + size - 1) % size);
    assert(PMIX_Ring(key, &position, &ranks, value, right, sizeof value) == PMI2_SUCCESS);
    assert(position == rank && ranks == size && !strcmp(value, wanted));
    return PMI2_Finalize();
}
