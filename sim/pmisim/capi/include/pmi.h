/* PMI-1, as pmisim's library has it for one vendor model.
 *
 * Every call returns PMI_SUCCESS or an error code. A pointer must be null or valid, and a buffer
 * must be as long as the call is told. Strings end with a NUL, which lengths include. */
#ifndef PMISIM_PMI_H
#define PMISIM_PMI_H

#ifdef __cplusplus
extern "C" {
#endif

#define PMI_SUCCESS 0
#define PMI_FAIL (-1)
#define PMI_ERR_INIT 1
#define PMI_ERR_NOMEM 2
#define PMI_ERR_INVALID_ARG 3
#define PMI_ERR_INVALID_KEY 4
#define PMI_ERR_INVALID_KEY_LENGTH 5
#define PMI_ERR_INVALID_VAL 6
#define PMI_ERR_INVALID_VAL_LENGTH 7
#define PMI_ERR_INVALID_LENGTH 8
#define PMI_ERR_INVALID_NUM_ARGS 9
#define PMI_ERR_INVALID_ARGS 10
#define PMI_ERR_INVALID_NUM_PARSED 11
#define PMI_ERR_INVALID_KEYVALP 12
#define PMI_ERR_INVALID_SIZE 13
#define PMI_ERR_INVALID_KVS 14

#define PMI_FALSE 0
#define PMI_TRUE 1
typedef int PMI_BOOL;
typedef struct PMI_keyval_t { const char *key; char *val; } PMI_keyval_t;

/* With no launcher, the process becomes a job of one. */
int PMI_Init(int *spawned);

int PMI_Initialized(int *initialized);
int PMI_Finalize(void);

/* Ends the job, and does not return. */
int PMI_Abort(int code, const char *message);

int PMI_Get_rank(int *rank);
int PMI_Get_size(int *size);
int PMI_Get_appnum(int *appnum);
int PMI_Get_universe_size(int *size);
int PMI_Get_id(char *id, int length);
int PMI_Get_kvs_domain_id(char *id, int length);
int PMI_Get_id_length_max(int *length);

/* The ranks on the caller's node, ascending. */
int PMI_Get_clique_size(int *size);
int PMI_Get_clique_ranks(int *ranks, int length);

int PMI_KVS_Get_my_name(char *kvsname, int length);
int PMI_KVS_Get_name_length_max(int *length);
int PMI_KVS_Get_key_length_max(int *length);
int PMI_KVS_Get_value_length_max(int *length);

/* Other ranks can count on a put after the next barrier. */
int PMI_KVS_Put(const char *kvsname, const char *key, const char *value);
int PMI_KVS_Commit(const char *kvsname);
int PMI_Barrier(void);
int PMI_KVS_Get(const char *kvsname, const char *key, char *value, int length);

/* A lookup needs room for 256 bytes. */
int PMI_Publish_name(const char *service, const char *port);
int PMI_Unpublish_name(const char *service);
int PMI_Lookup_name(const char *service, char *port);

/* `errors` has an item for each process, and the other arrays but `preput` one for each program.
 * Each of `argvs` ends with a null pointer. */
int PMI_Spawn_multiple(int count, const char *programs[], const char **argvs[], const int sizes[],
                       const int info_counts[], const PMI_keyval_t *infos[], int preput_count,
                       const PMI_keyval_t preput[], int errors[]);

/* These always fail. */
int PMI_KVS_Create(char *kvsname, int length);
int PMI_KVS_Destroy(const char *kvsname);
int PMI_KVS_Iter_first(const char *kvsname, char *key, int key_length, char *value, int length);
int PMI_KVS_Iter_next(const char *kvsname, char *key, int key_length, char *value, int length);
int PMI_Parse_option(int count, char *words[], int *parsed, PMI_keyval_t **pairs, int *size);
int PMI_Args_to_keyval(int *count, char *((*words)[]), PMI_keyval_t **pairs, int *size);
int PMI_Free_keyvals(PMI_keyval_t pairs[], int size);
int PMI_Get_options(char *text, int *length);

/* Results come in one order throughout the job, but not by rank. `lengths` tells each rank's length,
 * so that its sum is the room in `all`. Rank 0 sends the broadcast. */
int PMI_Allgather(void *own, void *all, int length);
int PMI_Allgatherv(void *own, int length, void *all, int *lengths);
int PMI_Bcast(void *buffer, int length);

/* The version is PMI's, 2.0.0. The list has each rank's node, and belongs to the library. */
int PMI_Get_version_info(int *major, int *minor, int *revision);
int PMI_Get_nidlist_ptr(void **nodes);

/* Nodes ("smp") and programs ("app"). The arguments are assumed, as only the names are public. */
int PMI_Get_nid(int rank, int *node);
int PMI_Get_numpes_on_smp(int *count);
int PMI_Get_pes_on_smp(int *ranks, int length);
int PMI_Get_numpes_in_app_on_smp(int *count);
int PMI_Get_pes_in_app_on_smp(int *ranks, int length);
int PMI_Get_num_apps(int *count);
int PMI_Get_app_size(int appnum, int *size);
int PMI_CRAY_Get_app_size(int appnum, int *size);
int PMI_Get_base_rank_in_app(int appnum, int *rank);
int PMI_Get_rank_in_app(int *rank);

#ifdef __cplusplus
}
#endif

@PMI2_H@
#endif
